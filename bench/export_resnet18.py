"""From PyTorch: exports timm's ResNet-18 to ONNX. It needs torch, timm and onnxscript."""

import sys

import timm
import torch

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), sys.argv[1], external_data=False)
