// A program that has protobuf messages of its own, and runs a SavedModel
// through the C API. One of its files has the name of one of Troupe's, and its
// package is TensorFlow's.
#include <google/protobuf/descriptor.h>

#include <cstdio>
#include <string>

#include "tensorflow/c/c_api.h"

namespace {

std::string Field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2),
                     static_cast<char>(bytes.size())} +
         bytes;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  using google::protobuf::DescriptorPool;
  // As generated code does. A name that is taken ends the process.
  static const std::string file = Field(1, "proto/graph.proto") +
                                  Field(2, "tensorflow") +
                                  Field(4, Field(1, "GraphDef"));
  DescriptorPool::InternalAddGeneratedFile(file.data(),
                                           static_cast<int>(file.size()));

  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(
      options, nullptr, arguments[1], &tag, 1, graph, nullptr, status);
  std::printf("loaded: %d\n", TF_GetCode(status));
  for (const char* name : {"tensorflow.GraphDef", "troupe.pb.GraphDef"})
    std::printf("%s: %d\n", name,
                DescriptorPool::generated_pool()->FindMessageTypeByName(name) !=
                    nullptr);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
}
