"""Says what each cluster holds. `report.py` puts the parts together, in the query process."""
