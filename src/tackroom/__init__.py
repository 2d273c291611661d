"""tackroom runs AI agents safely."""
