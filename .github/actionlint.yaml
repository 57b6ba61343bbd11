self-hosted-runner:
  labels: [rlxbench]
