"""ResNet-18 in plain PyTorch, under the names that timm's files use."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class Resnet18(nn.Module):
    """Gives the last three layers' maps of images in 0..1. Its weights are random, the norms' too."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv1, self.bn1, self.fc = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.Linear(512, 1000)
        for layer, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            self.add_module(f"layer{layer}", nn.Sequential(Block(inputs, outputs), Block(outputs, outputs)))
        for norm in self.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.weight.data.uniform_(1, 2), norm.running_var.uniform_(0.5, 1.5)
                norm.bias.data.normal_(0, 0.1), norm.running_mean.normal_(0, 0.1)
        self.eval()

    def forward(self, images):
        x = F.max_pool2d(self.bn1(self.conv1(imagenet_normalised(images))).relu(), 3, 2, 1)
        second = self.layer2(self.layer1(x))
        third = self.layer3(second)
        return second, third, self.layer4(third)


def imagenet_normalised(images):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (images - mean) / std
