"""The dashboard's screens and dialogs, which read and control runs and pass views to widgets."""
