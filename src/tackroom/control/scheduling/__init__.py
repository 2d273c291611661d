"""Deciding when sessions run: the scheduler, the job runner, and cron and webhook triggers."""
