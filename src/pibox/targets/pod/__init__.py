"""A box in a pod of a Kubernetes cluster. pibox reaches the cluster only through the user's own kubectl."""
