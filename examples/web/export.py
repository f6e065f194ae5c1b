"""Save a trained ResNet as a Core ML image classifier, to have a model for the page."""

import coremltools as ct
import torch
from transformers import AutoModelForImageClassification


class Classifier(torch.nn.Module):
    """Takes RGB values from 0 to 255, and gives probabilities."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        mean = torch.tensor([0.485, 0.456, 0.406]).reshape(3, 1, 1)
        deviation = torch.tensor([0.229, 0.224, 0.225]).reshape(3, 1, 1)
        return self.network((image / 255 - mean) / deviation, return_dict=False)[0].softmax(-1)


def main() -> None:
    network = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    example = torch.zeros(1, 3, 224, 224)
    model = ct.convert(
        torch.jit.trace(Classifier(network).eval(), example),
        inputs=[ct.ImageType("image", example.shape)],
        classifier_config=ct.ClassifierConfig(list(network.config.id2label.values())),
        skip_model_load=True,
    )
    model.save("resnet50.mlpackage")


if __name__ == "__main__":
    main()
