apiVersion: v2
name: tackroom
description: tackroom's servers and workers, on a PostgreSQL and a Temporal that you already have.
type: application
version: 0.1.0
