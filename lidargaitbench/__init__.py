"""LiDAR gait recognition: GaitCloud, HMRNet and their baselines."""
