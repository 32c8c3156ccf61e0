"""Trains one of our networks with Lightning, logs to TensorBoard, and saves a model file that every command opens."""

import lightning
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import fashion
import flashcaps


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = flashcaps.create("deep-capsnet", classes=10, in_channels=1, image_size=28, width=16)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        loss = self.network.loss(*batch)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 0.003)


lightning.seed_everything(0)
classifier = Classifier()
trainer = lightning.Trainer(max_epochs=4, logger=TensorBoardLogger("logs"), enable_progress_bar=False, devices=1)
trainer.fit(classifier, DataLoader(TensorDataset(*fashion.tensors("train")), batch_size=32, shuffle=True))

classifier.network.save("lightning.safetensors")
print("see the curves with: tensorboard --logdir logs")
print(f"test accuracy {flashcaps.evaluate('lightning.safetensors', fashion.read('t10k'))['accuracy']:.3f}")
