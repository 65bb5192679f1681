"""World-model networks, their LightningModule and the forecaster."""
