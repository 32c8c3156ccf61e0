// BACKBONE(NAME) stands for the function NAME_backbone().
BACKBONE(extractor)
BACKBONE(resnet18)
BACKBONE(cnn)
BACKBONE(residual)
BACKBONE(dinov2)
BACKBONE(convnext)
BACKBONE(mobilenetv3)
BACKBONE(resnet)
