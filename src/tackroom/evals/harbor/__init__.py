"""tackroom's harness as an agent of Harbor: `--agent tackroom.evals.harbor.agent:Tackroom`."""
