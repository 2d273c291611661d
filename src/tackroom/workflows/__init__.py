"""Durable workflows: sessions in which code picks the next step."""
