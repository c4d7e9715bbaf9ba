"""`poolkeeper import`: converting other controllers' manifests into pools.

Each source controller has a folder. Start at `convert.py`.
"""
