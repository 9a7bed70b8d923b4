"""python tokens.py encode TEXT, or python tokens.py decode TOKEN_ID..."""

import sys

import transformers

tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M")
match sys.argv[1:]:
    case ["encode", text]:
        print(*tokenizer(text).input_ids)
    case ["decode", *tokens]:
        print(tokenizer.decode(list(map(int, tokens))))
    case _:
        sys.exit(__doc__)
