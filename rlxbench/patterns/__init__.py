"""What is computed: each workload once, against the `Ops` protocol."""
