"""The 24-joint skeleton, parametric body models, surface charts and pose fitting."""
