version: 1
agents:
  resolver:
    runtime:
      sandbox: docker
      image: python:3.13
    limits: {budget: 2.00, time: 30m}
    contract:
      checks: [python3 -m unittest]
      protect: [".github/**", tackroom.yaml]
