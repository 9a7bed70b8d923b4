// The object that holds a tokenizer's and a task's tables. aitbuild/formats/weight_object.py fills its section.
asm(".pushsection .ait_tables, \"a\", %progbits\n"
    "  .balign 64\n"
    "tables:\n"
    ".popsection\n"
    ".pushsection .data.rel.ro, \"aw\", %progbits\n"
    "  .balign 8\n"
    "  .globl ait_tables\n"
    "  .hidden ait_tables\n"
    "ait_tables:\n"
    "  .quad tables\n"
    ".popsection\n");
