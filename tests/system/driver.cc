// A client that holds a session and callables open between commands, so that a
// test can harm the cluster at a chosen moment.
//
//   driver CLUSTER FAILURE_TIMEOUT_MS CHUNK_BYTES
//
// It answers each line of standard input with one: a status code, then the
// error or the results. Lists have commas, and "-" is the empty list.
//
//   load FILE | close
//   make CALLABLE FEEDS FETCHES TARGETS | release CALLABLE
//   publish CALLABLE NAME | attach CALLABLE NAME
//   run CALLABLE FEED...
//
// Tensors are int32. A feed is VALUE or SIZExVALUE; a result is shown as its
// sum.

#include <algorithm>
#include <iostream>
#include <map>
#include <numeric>

#include "absl/strings/str_split.h"
#include "runtime/core/status.h"
#include "troupe/session.h"

namespace troupe {
namespace {

using Words = std::vector<std::string>;

Words List(const std::string& text) {
  return text == "-" ? Words() : Words(absl::StrSplit(text, ','));
}

Tensor Feed(const std::string& text) {
  const Words parts = absl::StrSplit(text, 'x');
  Tensor feed = *Tensor::Allocate(
      DType::kInt32, parts.size() == 1 ? Shape() : Shape{std::stoll(parts[0])});
  std::fill_n(feed.data<int32_t>(), feed.size(), std::stoi(parts.back()));
  return feed;
}

class Driver {
 public:
  explicit Driver(Cluster cluster) : cluster_(std::move(cluster)) {}

  absl::Status Obey(const Words& words, std::string& results) {
    const std::string& verb = words.at(0);
    if (verb == "close") return session_->Close();
    if (verb == "load") {
      TROUPE_ASSIGN_OR_RETURN(session_,
                              Session::Load(words.at(1), {.on = cluster_}));
      return absl::OkStatus();
    }
    Callable& callable = callables_[words.at(1)];
    if (verb == "release") return callable.Reset();
    if (verb == "publish") return callable.Publish(words.at(2));
    if (verb == "run")
      return Run(callable, {words.begin() + 2, words.end()}, results);
    TROUPE_ASSIGN_OR_RETURN(
        callable, verb == "attach"
                      ? cluster_.Attach(words.at(2))
                      : session_->Compile({List(words.at(2)), List(words.at(3)),
                                           List(words.at(4))}));
    return absl::OkStatus();
  }

 private:
  static absl::Status Run(const Callable& callable, const Words& words,
                          std::string& results) {
    std::vector<Tensor> feeds;
    for (const std::string& word : words) feeds.push_back(Feed(word));
    std::vector<Tensor> fetches;
    TROUPE_RETURN_IF_ERROR(callable.Run(feeds, &fetches));
    for (const Tensor& fetch : fetches) {
      const int32_t* elements = fetch.data<int32_t>();
      absl::StrAppend(
          &results, " ",
          std::accumulate(elements, elements + fetch.size(), int64_t{0}));
    }
    return absl::OkStatus();
  }

  const Cluster cluster_;
  std::unique_ptr<Session> session_;
  std::map<std::string, Callable> callables_;
};

absl::Status Drive(const Words& arguments) {
  ClusterOptions options = {
      .cluster = arguments.at(1),
      .failure_timeout = std::chrono::milliseconds(std::stoi(arguments.at(2)))};
  if (const int64_t bytes = std::stoll(arguments.at(3)); bytes > 0) {
    options.transfer_limits = {.inline_bytes = bytes,
                               .actor_chunk_bytes = bytes,
                               .mpi_chunk_bytes = bytes};
  }
  TROUPE_ASSIGN_OR_RETURN(const Cluster cluster, Cluster::Connect(options));
  if (!cluster.is_client()) return cluster.Serve();
  Driver driver(cluster);
  for (std::string line; std::getline(std::cin, line);) {
    std::string results;
    const absl::Status status = driver.Obey(absl::StrSplit(line, ' '), results);
    std::cout << status.ToString() + results + "\n" << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  const absl::Status status = troupe::Drive({argv, argv + argc});
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
