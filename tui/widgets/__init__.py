"""The parts of the screens. Each draws what it is shown, and none reaches a run itself."""
