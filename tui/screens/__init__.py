"""The dashboard's screens and dialogs. They read and steer runs, and hand views to widgets."""
