#include "proto/graph.pb.h"
#include "runtime/io/proto_file.h"
#include "tests/support/status_matchers.h"
#include "troupe/session.h"

namespace troupe {
namespace {

// Halve(n) is n if that is 0, and otherwise Halve(n >> 1), which for a negative
// n never ends. Forever(n) is Forever(n).
constexpr char kRecursiveGraph[] = R"pb(
  node {
    name: "n"
    op: "Placeholder"
    attr {
      key: "dtype"
      value { type: DT_INT32 }
    }
  }
  node { name: "halved" op: "Halve" input: "n" }
  node { name: "forever" op: "Forever" input: "n" }
  library {
    function {
      signature {
        name: "Forever"
        input_arg { name: "n" type: DT_INT32 }
        output_arg { name: "r" type: DT_INT32 }
      }
      node_def { name: "again" op: "Forever" input: "n" }
      ret { key: "r" value: "again:r:0" }
    }
    function {
      signature {
        name: "Stop"
        input_arg { name: "n" type: DT_INT32 }
        output_arg { name: "r" type: DT_INT32 }
      }
      ret { key: "r" value: "n" }
    }
    function {
      signature {
        name: "Descend"
        input_arg { name: "n" type: DT_INT32 }
        output_arg { name: "r" type: DT_INT32 }
      }
      node_def {
        name: "one"
        op: "OnesLike"
        input: "n"
        attr {
          key: "T"
          value { type: DT_INT32 }
        }
      }
      node_def {
        name: "half"
        op: "RightShift"
        input: [ "n", "one:y:0" ]
        attr {
          key: "T"
          value { type: DT_INT32 }
        }
      }
      node_def { name: "again" op: "Halve" input: "half:z:0" }
      ret { key: "r" value: "again:r:0" }
    }
    function {
      signature {
        name: "Halve"
        input_arg { name: "n" type: DT_INT32 }
        output_arg { name: "r" type: DT_INT32 }
      }
      node_def {
        name: "choice"
        op: "If"
        input: [ "n", "n" ]
        attr {
          key: "Tcond"
          value { type: DT_INT32 }
        }
        attr {
          key: "Tin"
          value { list { type: DT_INT32 } }
        }
        attr {
          key: "Tout"
          value { list { type: DT_INT32 } }
        }
        attr {
          key: "then_branch"
          value { func { name: "Descend" } }
        }
        attr {
          key: "else_branch"
          value { func { name: "Stop" } }
        }
      }
      ret { key: "r" value: "choice:output:0" }
    }
  }
)pb";

TEST(Recursion, RunsIfItEndsAndIsRefusedIfNot) {
  pb::GraphDef graph;
  ASSERT_OK(ParseTextProto(kRecursiveGraph, "graph", graph));
  ASSERT_OK_AND_ASSIGN(
      const auto session,
      Session::Create(graph.SerializeAsString(), {.cluster = "local://2"}));
  std::vector<Tensor> results;
  const auto run = [&](const std::string& fetch, int n) {
    return session->Run({{"n", Tensor::Scalar(n)}}, {fetch}, {}, &results);
  };
  EXPECT_TRUE(FailsWith(run("forever", 1), absl::StatusCode::kInvalidArgument,
                        "'Forever' calls itself"));
  EXPECT_TRUE(FailsWith(run("halved", -1), absl::StatusCode::kResourceExhausted,
                        "recursion"));
  ASSERT_OK(run("halved", 1000));
  EXPECT_EQ(results[0].scalar<int32_t>(), 0);
}

}  // namespace
}  // namespace troupe
