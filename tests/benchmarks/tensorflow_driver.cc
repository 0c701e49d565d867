// Times TensorFlow's RunCallable. It is compiled against TensorFlow's wheel by
// contenders.py, and is no part of the build.
//
//   tensorflow_driver serve SERVER_DEF
//   tensorflow_driver run|inspect GRAPH FEED TARGET CONFIG
//
// SERVER_DEF and CONFIG are protobuf text; FEED is a file with a TensorProto.
// The graph is fed "x" and fetches "y". The first line printed is JSON: the
// "answer", and for `inspect` the "ops" left after TensorFlow's optimiser. Then
// each number read runs that many steps, and prints the microseconds a step.

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "google/protobuf/text_format.h"
#include "tensorflow/c/c_api.h"
#include "tensorflow/core/protobuf/tensorflow_server.pb.h"
#include "tensorflow/core/public/session.h"

namespace {

namespace tf = tensorflow;

[[noreturn]] void Fail(const std::string& message) {
  std::cerr << message << std::endl;
  std::_Exit(EXIT_FAILURE);
}

void Check(const absl::Status& status) {
  if (!status.ok()) Fail(status.ToString());
}

template <typename Proto>
Proto ParseText(const std::string& text) {
  Proto proto;
  if (!google::protobuf::TextFormat::ParseFromString(text, &proto))
    Fail("cannot parse: " + text);
  return proto;
}

template <typename Proto>
Proto ReadFile(const std::string& path) {
  Proto proto;
  Check(tf::ReadBinaryProto(tf::Env::Default(), path, &proto));
  return proto;
}

void Serve(const std::string& text) {
  const std::string bytes = ParseText<tf::ServerDef>(text).SerializeAsString();
  TF_Status* status = TF_NewStatus();
  TF_Server* server = TF_NewServer(bytes.data(), bytes.size(), status);
  if (TF_GetCode(status) == TF_OK) TF_ServerStart(server, status);
  if (TF_GetCode(status) != TF_OK) Fail(TF_Message(status));
  std::cout << TF_ServerTarget(server) << std::endl;
  std::cin.get();
}

void PrintExecutedOps(tf::Session& session, const tf::Tensor& feed) {
  tf::RunOptions options;
  options.set_output_partition_graphs(true);
  tf::RunMetadata metadata;
  std::vector<tf::Tensor> fetches;
  Check(
      session.Run(options, {{"x:0", feed}}, {"y:0"}, {}, &fetches, &metadata));
  const char* separator = "";
  for (const tf::GraphDef& partition : metadata.partition_graphs()) {
    for (const tf::NodeDef& node : partition.node()) {
      std::cout << separator << '"' << node.op() << '"';
      separator = ",";
    }
  }
}

void Run(bool inspect, const std::string& graph, const std::string& feed,
         const std::string& target, const std::string& config) {
  tf::SessionOptions options;
  options.target = target;
  options.config = ParseText<tf::ConfigProto>(config);
  tf::Session* session = nullptr;
  Check(tf::NewSession(options, &session));
  Check(session->Create(ReadFile<tf::GraphDef>(graph)));
  std::vector<tf::Tensor> feeds(1);
  if (!feeds[0].FromProto(ReadFile<tf::TensorProto>(feed)))
    Fail(feed + " is not a tensor");
  tf::Session::CallableHandle callable = 0;
  Check(session->MakeCallable(
      ParseText<tf::CallableOptions>("feed: 'x:0' fetch: 'y:0'"), &callable));
  std::vector<tf::Tensor> fetches;
  Check(session->RunCallable(callable, feeds, &fetches, nullptr));

  std::cout.precision(9);
  std::cout << R"({"answer":[)";
  const auto* values = static_cast<const float*>(fetches[0].data());
  for (int64_t i = 0; i < fetches[0].NumElements(); ++i)
    std::cout << (i > 0 ? "," : "") << values[i];
  std::cout << R"(],"ops":[)";
  if (inspect) PrintExecutedOps(*session, feeds[0]);
  std::cout << "]}" << std::endl;

  for (int64_t steps = 0; std::cin >> steps;) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t step = 0; step < steps; ++step)
      Check(session->RunCallable(callable, feeds, &fetches, nullptr));
    const std::chrono::duration<double, std::micro> elapsed =
        std::chrono::steady_clock::now() - start;
    std::cout << elapsed.count() / static_cast<double>(steps) << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "serve") {
    Serve(words[1]);
  } else if (words.size() == 5) {
    Run(words[0] == "inspect", words[1], words[2], words[3], words[4]);
  } else {
    Fail("usage: serve SERVER_DEF | run GRAPH FEED TARGET CONFIG");
  }
  std::_Exit(EXIT_SUCCESS);  // A gRPC server cannot be shut down cleanly.
}
