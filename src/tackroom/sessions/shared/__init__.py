"""What machines share through PostgreSQL beside the journal: snapshots, memory and knowledge."""
