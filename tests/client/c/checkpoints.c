// The checkpoint reader, on a checkpoint of two shards with a partitioned
// variable.
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/core/platform/ctstring_internal.h"
#include "tests/client/c/support.h"

static void PrintEntry(TF_CheckpointReader* reader, const char* name) {
  const TF_DataType type = TF_CheckpointReaderGetVariableDataType(reader, name);
  const int rank = TF_CheckpointReaderGetVariableNumDims(reader, name);
  int64_t dims[8];
  TF_CheckpointReaderGetVariableShape(reader, name, dims, rank, Status());
  Check();
  printf("%s has type %d and sizes", name, (int)type);
  for (int axis = 0; axis < rank; ++axis)
    printf(" %lld", (long long)dims[axis]);
  printf("\n");
  // TensorFlow cannot read strings in slices, and no memory holds the other.
  if (strcmp(name, "names") == 0 || strcmp(name, "vast") == 0) return;
  TF_Tensor* tensor = TF_CheckpointReaderGetTensor(reader, name, Status());
  Check();
  const unsigned char* bytes = TF_TensorData(tensor);
  size_t size = TF_TensorByteSize(tensor);
  if (type == TF_STRING && size > 0) {
    const TF_TString* last = (const TF_TString*)(bytes + size) - 1;
    bytes = (const unsigned char*)TF_TString_GetDataPointer(last);
    size = TF_TString_GetSize(last);
  }
  unsigned hash = 0;
  for (size_t i = 0; i < size; ++i) hash = hash * 31 + bytes[i];
  printf("%d bytes that hash to %u\n", (int)size, hash);
  TF_DeleteTensor(tensor);
}

int main(void) {
  TF_NewCheckpointReader("absent", Status());
  PrintCode("no such checkpoint");
  TF_CheckpointReader* reader =
      TF_NewCheckpointReader("../../fixtures/io/checkpoints/merged", Status());
  Check();
  for (int i = 0; i < TF_CheckpointReaderSize(reader); ++i)
    PrintEntry(reader, TF_CheckpointReaderGetVariable(reader, i));
  const char* first = TF_CheckpointReaderGetVariable(reader, 0);
  printf("has: %d %d\n", TF_CheckpointReaderHasTensor(reader, first),
         TF_CheckpointReaderHasTensor(reader, "absent"));
  TF_CheckpointReaderGetTensor(reader, "absent", Status());
  PrintCode("no such tensor");
  int64_t dims[7];
  TF_CheckpointReaderGetVariableShape(reader, first, dims, 7, Status());
  PrintCode("the wrong rank");
  TF_DeleteCheckpointReader(reader);
  return 0;
}
