"""The screens' widgets. Each draws the data that it is given, and none reads a run itself."""
