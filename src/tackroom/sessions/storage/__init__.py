"""What sessions keep in the store beside their journals: the job queue, and on PostgreSQL their files and memory."""
