# cmake -DNM=... -DARCHIVE=... -DOUTPUT=... -P WriteSymbolAliases.cmake
#
# Writes a C file that gives each function of TensorFlow's C API in ARCHIVE a second version, `tensorflow`, which is
# what programs linked to libtensorflow_cc.so.2 ask for. A version script can give a symbol only one.

execute_process(COMMAND ${NM} --defined-only --extern-only ${ARCHIVE} OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " T TFE?_[A-Za-z0-9_]+" names "${table}")
list(TRANSFORM names REPLACE " T (.*)" "ALIAS(\\1)")
list(JOIN names "\n" aliases)
file(WRITE ${OUTPUT} [[
#if defined(__x86_64__)
#define JUMP "jmp "
#else
#define JUMP "b "
#endif
#define ALIAS(name)                                                              \
  __asm__(".pushsection .text\n.globl alias_" #name "\n.type alias_" #name ", %function\n" \
          "alias_" #name ": " JUMP #name "\n.symver alias_" #name ", " #name "@tensorflow\n.popsection");
]] "${aliases}\n")
