"""Prints the five likeliest ImageNet classes of a photograph. It needs Pillow.

aitbuild -t cpu
python classify.py build/classifier/cpu/lib/libclassifier.so cat.jpg

cat.jpg is "Chelsea" by Stefan van der Walt, under CC0, from scikit-image's sample data.
"""

import sys

import numpy as np
import transformers
from PIL import Image

import aitbuild

if len(sys.argv) != 3:
    sys.exit(__doc__)
probabilities = aitbuild.load(sys.argv[1])(np.asarray(Image.open(sys.argv[2]).convert("RGB")))
labels = transformers.AutoConfig.from_pretrained("microsoft/resnet-50").id2label
for number in np.argsort(-probabilities)[:5]:
    print(f"{probabilities[number]:6.1%}  {labels[number]}")
