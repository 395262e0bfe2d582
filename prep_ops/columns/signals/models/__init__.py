"""Hugging Face models as signals. Only the task that runs them imports this, and with it torch.

Start with `base.py`.
"""
