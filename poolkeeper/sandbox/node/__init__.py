"""The simulated kubelet, which runs the commands of pods as local processes."""
