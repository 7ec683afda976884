"""The paper's parameterisation and code, for any `torch.nn.Module`."""
