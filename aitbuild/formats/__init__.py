"""What the stages hand to each other: element types, arrays, signatures, the plan and the weights' files."""
