"""What a container and a pod share."""
