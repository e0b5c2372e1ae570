"""Driving Stable-Baselines3: settings, rollouts and evaluation. Only this package uses its private members."""
