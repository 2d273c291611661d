"""What counts as accepted. The application says so, never the model."""
