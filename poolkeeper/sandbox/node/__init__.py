"""The stand-in for a kubelet: it runs the commands of pods as local processes."""
