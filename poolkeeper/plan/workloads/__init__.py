"""What runs a version's pods: a Deployment, or a bare pod for each job."""
