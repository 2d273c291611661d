# Built from deploy/Dockerfile, such as registry.example.com/tackroom:1.
image: ""
# Where people reach the console, such as https://agents.example.com. Point your ingress at the Service.
url: ""
# A Secret with TACKROOM_DATABASE_URL, TACKROOM_TEMPORAL_ADDRESS and TACKROOM_SECRET_KEY. It may also have Temporal's
# variables, and TACKROOM_OIDC_SECRET.
secret: tackroom
# A Secret whose keys are files of ~/.ssh, such as id_ed25519 and known_hosts, for the projects' git remotes.
sshSecret: ""
# The organisation's policy. No other kind of sandbox works inside these pods.
policy:
  version: 1
  sandboxes: [kubernetes]

server:
  replicas: 2
  # Further flags of `serve`, such as --oidc-issuer.
  args: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

worker:
  replicas: 2
  concurrency: 16
  pools: [default]
  drainSeconds: 30
  # Temporal Cloud bills each heartbeat. A dead worker is replaced after five.
  heartbeatSeconds: 2
  # A Secret with model keys, for sessions that `tackroom run` hands over. Served sessions use their project's.
  secret: ""
  resources:
    requests: {cpu: "1", memory: 512Mi}
    limits: {memory: 2Gi}

sandboxes:
  # By default, the release's namespace with -sandboxes. Nothing else should run there: workers can enter all its pods.
  namespace: ""
  createNamespace: true
