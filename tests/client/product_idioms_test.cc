// Dense layers, activations, attention and recurrent loops, in the ways that
// libraries write them, are rewritten and give the unoptimised plan's results.

#include <map>
#include <random>

#include "absl/strings/str_join.h"
#include "runtime/graph/codec/export.h"
#include "tests/support/graph_text.h"
#include "tests/support/status_matchers.h"
#include "troupe/session.h"

namespace troupe {
namespace {

using OpCounts = std::map<std::string, int>;

class ProductIdioms : public testing::Test {
 protected:
  using Name = std::string;

  int64_t Draw(int count) { return static_cast<int64_t>(random_() % count); }

  Name Op(const std::string& op, const std::vector<Name>& inputs,
          const std::string& attributes = "") {
    Name name = absl::StrCat(op, "_", ++nodes_);
    absl::StrAppend(&text_, name, " = ", op, "(", absl::StrJoin(inputs, ", "),
                    ") ", attributes, ";");
    return name;
  }
  Name Number(const std::string& value) {
    return Op("Const", {}, "value=" + value);
  }
  Name Int(int64_t value) { return Number(absl::StrCat(value, "i")); }
  Name Ints(const Shape& values) {
    std::vector<Name> elements;
    for (const int64_t value : values) elements.push_back(Int(value));
    return Op("Pack", elements);
  }

  // The graph knows all its sizes but the first `unknown`.
  Name Input(const Shape& shape, int unknown = 0) {
    Tensor tensor = Tensor::Allocate(DType::kFloat, shape).value();
    for (float& element : tensor.flat<float>())
      element = std::uniform_real_distribution(-1.0F, 1.0F)(random_);
    Shape declared = shape;
    std::fill_n(declared.begin(), unknown, -1);
    feeds_.emplace_back(
        Op("Placeholder", {},
           "dtype=float32 shape=[" + absl::StrJoin(declared, ",") + "]"),
        tensor);
    return feeds_.back().first;
  }
  Name Mask(const Shape& shape) {
    return Op("Greater", {Input(shape, 1), Number("-0.5")});
  }
  Name Einsum(const std::string& equation, const Name& a, const Name& b) {
    return Op("Einsum", {a, b}, "equation=" + equation);
  }

  // Compares the two plans, starts a new graph, and returns the ops that the
  // optimised one ran.
  OpCounts Compare(const std::vector<Name>& fetches,
                   const std::function<void(pb::GraphDef&)>& edit = nullptr) {
    SCOPED_TRACE(text_);
    pb::GraphDef graph = ExportGraphDef(ParseGraph(std::exchange(text_, "")));
    if (edit) edit(graph);
    const NamedTensors feeds = std::exchange(feeds_, {});
    std::array<std::vector<Tensor>, 2> results;
    OpCounts ops;
    for (const bool optimize : {false, true}) {
      const auto session = Session::Create(
          graph.SerializeAsString(), {.threads = 2, .optimize = optimize});
      RunMetadata metadata;
      const absl::Status status =
          session.ok() ? (*session)->Run(feeds, fetches, {}, &results[optimize],
                                         {.metadata = &metadata})
                       : session.status();
      EXPECT_OK(status);
      if (!status.ok()) return ops;
      for (const RunMetadata::NodeTiming& node : metadata.nodes)
        ops[node.op] += optimize ? 1 : 0;
    }
    for (size_t i = 0; i < fetches.size(); ++i)
      ExpectClose(results[1][i], results[0][i]);
    return ops;
  }

  static void ExpectClose(const Tensor& given, const Tensor& expected) {
    ASSERT_EQ(given.shape(), expected.shape());
    for (int64_t i = 0; i < given.size(); ++i) {
      const float value = expected.data<float>()[i];
      ASSERT_NEAR(given.data<float>()[i], value, 1e-4 * (1 + std::abs(value)));
    }
  }

  static constexpr int kActivations = 8;
  Name Activation(int64_t kind, const Name& x) {
    const auto times = [&](const char* factor, const Name& y) {
      return Op("Mul", {Number(factor), y});
    };
    const auto plus = [&](const char* term, const Name& y) {
      return Op("AddV2", {y, Number(term)});
    };
    const auto ramp = [&] { return Op("Relu6", {plus("3.0", x)}); };
    switch (kind) {
      case 0:
        return Op("Mul", {times("0.5", x),
                          Op("Erfc", {times("0.70710678", Op("Neg", {x}))})});
      case 1: {
        const Name erf = Op("Erf", {Op("RealDiv", {x, Number("1.4142135")})});
        return Op("Mul", {x, times("0.5", plus("1.0", erf))});
      }
      case 2: {
        const Name cube = times("0.044715", Op("Pow", {x, Number("3.0")}));
        const Name inner = times("0.7978846", Op("AddV2", {x, cube}));
        return Op("Mul", {times("0.5", x), plus("1.0", Op("Tanh", {inner}))});
      }
      case 3: {
        const Name square = Op("Mul", {times("0.044715", x), x});
        const Name inner =
            Op("Mul", {times("0.7978845608", x), plus("1.0", square)});
        return Op("Mul", {times("0.5", x), plus("1.0", Op("Tanh", {inner}))});
      }
      case 4:
        return Op("Mul", {x, Op("RealDiv", {ramp(), Number("6.0")})});
      case 5:
        return times("0.16666667", ramp());
      case 6: {
        const Name one = Number("1.0");
        const Name swish = Op("Mul", {x, Op("Sigmoid", {Op("Mul", {one, x})})});
        return Op("IdentityN", {swish, x, one});
      }
      default:
        return Op("Relu", {x});
    }
  }

  // Has the IdentityN called `loop` run a While. Each function is the nodes of
  // a graph, whose placeholders are its arguments, and the names of its
  // results.
  using FunctionText = std::pair<std::string, std::vector<Name>>;
  static void MakeLoop(pb::GraphDef& graph, const Name& loop,
                       const FunctionText& cond, const FunctionText& body) {
    AddFunction("cond", cond, graph);
    AddFunction("body", body, graph);
    for (pb::NodeDef& node : *graph.mutable_node()) {
      if (node.name() != loop) continue;
      node.set_op("While");
      for (const char* name : {"cond", "body"})
        (*node.mutable_attr())[name].mutable_func()->set_name(name);
    }
  }

  static void AddFunction(const std::string& name, const FunctionText& text,
                          pb::GraphDef& into) {
    const Graph graph = ParseGraph(text.first);
    const auto spell = [](Output tensor) {
      const Node& node = *tensor.node;
      return node.traits().placeholder
                 ? node.name
                 : absl::StrCat(node.name, ":",
                                node.schema->outputs[tensor.index].name, ":0");
    };
    const auto declare = [](pb::OpDef::ArgDef& arg, const std::string& label,
                            Output tensor) {
      arg.set_name(label);
      arg.set_type(static_cast<pb::DataType>(tensor.type().dtype));
    };
    pb::FunctionDef& function = *into.mutable_library()->add_function();
    pb::OpDef& signature = *function.mutable_signature();
    signature.set_name(name);
    const pb::GraphDef nodes = ExportNodes(graph);
    for (const pb::NodeDef& given : nodes.node()) {
      Node* node = graph.Find(given.name());
      if (node->traits().placeholder) {
        declare(*signature.add_input_arg(), node->name, {node, 0});
        continue;
      }
      pb::NodeDef& copy = *function.add_node_def() = given;
      for (int i = 0; i < std::ssize(node->inputs); ++i)
        copy.set_input(i, spell(node->inputs[i]));
    }
    for (const Name& result : text.second) {
      const Name label = absl::StrCat("result", signature.output_arg_size());
      declare(*signature.add_output_arg(), label, {graph.Find(result), 0});
      (*function.mutable_ret())[label] = spell({graph.Find(result), 0});
    }
  }

  std::mt19937 random_{1};
  std::string text_;
  NamedTensors feeds_;
  int nodes_ = 0;
};

TEST_F(ProductIdioms, ADenseLayerOfAnyFormIsOneNode) {
  for (int round = 0; round < 6 * kActivations; ++round) {
    const int64_t batch = Draw(4), steps = 1 + Draw(9), depth = 2 + Draw(30);
    const int64_t heads = 1 + Draw(3), width = 2 + Draw(20);
    const Name x = Input({batch, steps, depth}, 1);
    const Shape result = {batch, steps, heads, width};
    const auto split = [&](const Name& product) {
      return Op("Reshape", {product, Ints({-1, steps, heads, width})});
    };
    Name y;
    if (round % 3 == 0) {
      y = Einsum(Draw(2) == 0 ? "abc,cde->abde" : "...c,cde->...de", x,
                 Input({depth, heads, width}));
    } else if (round % 3 == 1) {
      y = split(Op("BatchMatMulV2", {x, Input({heads * width, depth})},
                   "adj_y=true"));
    } else {
      const Name rows = Op("Reshape", {x, Ints({-1, depth})});
      y = split(Op("MatMul", {rows, Input({depth, heads * width})}));
    }
    y = Op("AddV2", {Op("Identity", {y}), Input({heads, width})});
    // An addend that looks alike may still broadcast, either way.
    if (Draw(2) == 0) {
      Shape other = result;
      if (Draw(2) == 0) other[0] = batch == 1 ? 3 : 1;
      y = Op("AddV2", {Input(other, 1), y});
    }
    OpCounts ops = Compare({Activation(round % kActivations, y)});
    EXPECT_EQ(ops["_ReshapedMatMul"], 1) << round;
    for (const char* op : {"AddV2", "Mul", "Relu", "Einsum", "_Chain"})
      EXPECT_EQ(ops[op], 0) << op << " in round " << round;
  }
}

TEST_F(ProductIdioms, ConvolutionsTakeTheSameActivations) {
  for (int kind = 0; kind < kActivations; ++kind) {
    const Name y = Op("Conv2D", {Input({2, 9, 9, 16}), Input({3, 3, 16, 24})},
                      "strides=[1,1,1,1] padding=SAME");
    const Name waits = Op("Identity", {y, "^" + Input({})});
    OpCounts ops =
        Compare({Activation(kind, Op("BiasAdd", {waits, Input({24})}))});
    EXPECT_EQ(ops["_FusedConv"], 1) << kind;
    EXPECT_EQ(ops["Mul"] + ops["BiasAdd"] + ops["_Chain"], 0) << kind;
  }
}

TEST_F(ProductIdioms, MobileBlocksKeepTheirExpansionInTheCache) {
  for (int round = 0; round < 60; ++round) {
    const int64_t batch = Draw(12) == 0 ? 0 : 1 + Draw(3);
    const int64_t height = round % 10 == 0 ? 70 : 7 + Draw(14);
    const int64_t width = 7 + Draw(round % 7 == 0 ? 120 : 14);
    const int64_t inputs = 1 + Draw(24);
    const int64_t channels = Draw(3) == 0 ? 130 + Draw(140) : 1 + Draw(80);
    const int64_t outputs = 1 + Draw(70);
    const int64_t taps = 1 + Draw(7);
    const int64_t stride = 1 + Draw(3);
    const bool dilates = stride == 1 && taps <= 3 && Draw(3) == 0;
    const auto finish = [&](const Name& y, int64_t size) {
      return Activation(Draw(kActivations), Op("BiasAdd", {y, Input({size})}));
    };
    const auto weights = [&](const Shape& shape) {
      return Op("Mul", {Input(shape), Number("0.3")});
    };
    const auto pointwise = [&](const Name& x, int64_t from, int64_t to) {
      return finish(Op("Conv2D", {x, weights({1, 1, from, to})},
                       "strides=[1,1,1,1] padding=SAME"),
                    to);
    };
    const bool expands = round % 4 != 0;
    Name y = Input({batch, height, width, expands ? inputs : channels}, 1);
    if (expands) y = pointwise(y, inputs, channels);
    y = finish(
        Op("DepthwiseConv2dNative", {y, weights({taps, taps, channels, 1})},
           absl::StrCat("strides=[1,", stride, ",", stride,
                        ",1] padding=", Draw(3) == 0 ? "VALID" : "SAME",
                        dilates ? " dilations=[1,2,3,1]" : "")),
        channels);
    const bool keeps_dims = Draw(3) != 0;
    const Name mean = Op("Mean", {y, Ints({1, 2})},
                         keeps_dims ? "keep_dims=true" : "keep_dims=false");
    // A gate that looks usual may still be one for the whole batch.
    const Name gate =
        keeps_dims ? Op("Sigmoid", {mean})
                   : Input({Draw(2) == 0 ? 1 : batch, 1, 1, channels}, 1);
    y = Op("Mul", Draw(2) == 0 ? std::vector{y, gate} : std::vector{gate, y});
    OpCounts ops = Compare({pointwise(y, channels, outputs), mean});
    EXPECT_EQ(ops["_DepthwiseBlock"], 1) << round;
    EXPECT_EQ(ops["_GatedConv"], 1) << round;
    EXPECT_EQ(ops["_FusedConv"] + ops["Mean"], 0) << round;
  }
}

TEST_F(ProductIdioms, WhatOthersReadStaysOutOfABlock) {
  const auto convolve = [&](const char* op, const Name& x, const Shape& filter,
                            const char* strides = "[1,1,1,1]") {
    const Name y = Op(op, {x, Input(filter)},
                      absl::StrCat("strides=", strides, " padding=SAME"));
    return Op("Relu", {y});
  };
  const auto depthwise = [&](const Name& x) {
    return convolve("DepthwiseConv2dNative", x, {3, 3, 8, 1});
  };
  const Name shared = convolve("Conv2D", Input({2, 6, 6, 4}), {1, 1, 4, 8});
  EXPECT_EQ(Compare({depthwise(shared), shared})["_DepthwiseBlock"], 0);
  const Name grouped = convolve("Conv2D", Input({2, 6, 6, 4}), {1, 1, 2, 8});
  EXPECT_EQ(Compare({depthwise(grouped)})["_DepthwiseBlock"], 0);
  const Name strided =
      convolve("Conv2D", Input({2, 6, 6, 4}), {1, 1, 4, 8}, "[1,2,2,1]");
  EXPECT_EQ(Compare({depthwise(strided)})["_DepthwiseBlock"], 0);
  const Name by_pixel =
      Op("Mean", {depthwise(Input({2, 6, 6, 8})), Ints({1, 3})});
  EXPECT_EQ(Compare({by_pixel})["_DepthwiseBlock"], 0);
}

TEST_F(ProductIdioms, WhatOnlyResemblesThemKeepsItsMeaning) {
  const auto product = [&] {
    return Op("MatMul", {Input({6, 5}), Input({5, 4})});
  };
  Name y = product();
  Compare({Op("Mul", {y, Op("Sigmoid", {Op("Mul", {y, Number("1.702")})})})});
  y = product();
  Compare({Activation(0, y), y});
  // These have a value for each channel, but not along the channels.
  y = Op("Reshape", {product(), Ints({4, 6})});
  Compare({Op("AddV2", {y, Input({4, 1})})});
  y = Op("Reshape", {product(), Ints({3, 4, 2})});
  Compare({Op("AddV2", {y, Input({4, 1})})});
}

TEST_F(ProductIdioms, ASharedWeightsGradientIsOneProduct) {
  for (const int64_t batch : {0, 1, 3}) {
    for (const int64_t other : {batch, int64_t{1}}) {
      const Name stack =
          Op("BatchMatMulV2",
             {Input({other, 7, 5}, 1), Input({batch, 7, 4}, 1)}, "adj_x=true");
      const Name sum = Op("Sum", {stack, Ints({0})});
      EXPECT_EQ(Compare({Op("Reshape", {sum, Ints({5, 4})})})["_SumProducts"],
                1);
    }
  }
  const Name stack =
      Op("BatchMatMulV2", {Input({5, 7, 5}), Input({5, 7, 4})}, "adj_x=true");
  const Name by_rows = Op("Sum", {stack, Ints({1})});
  EXPECT_EQ(Compare({Op("Reshape", {by_rows, Ints({5, 4})})})["_SumProducts"],
            0);
}

TEST_F(ProductIdioms, AttentionIsOneNode) {
  for (int round = 0; round < 48; ++round) {
    const bool is_long = round < 3;
    const int64_t batch = is_long ? 1 : Draw(3), heads = 1 + Draw(3);
    const int64_t queries = is_long ? 301 : 1 + Draw(9);
    const int64_t keys = is_long ? 700 : 1 + Draw(40), depth = 1 + Draw(20);
    const int form = round % 3;
    // Stacks of matrices may share their keys and values among the heads.
    const int64_t key_heads = form == 2 && Draw(2) == 0 ? 1 : heads;
    const Name q = Input({batch, queries, heads, depth}, 2);
    const Name k = Input({batch, keys, key_heads, depth}, 2);
    const Name v = Input({batch, keys, key_heads, 1 + Draw(20)}, 2);
    const auto by_heads = [&](const Name& x) {
      return Op("Transpose", {x, Ints({0, 2, 1, 3})});
    };
    Name y;
    if (form == 0) {
      y = Op("Mul", {Einsum("BTNH,BSNH->BNTS", q, k), Number("0.4")});
      if (Draw(2) == 0) {
        const Name all = Op("Fill", {Op("Shape", {y}), Number("true")});
        const Name mask = Op("LogicalAnd", {all, Mask({queries, keys})});
        y = Op("SelectV2", {mask, y, Number("-1e30")});
      }
    } else if (form == 1) {
      y = Einsum("aecd,abcd->acbe", k, Op("Mul", {q, Number("0.4")}));
    } else {
      y = Op("BatchMatMulV2", {by_heads(q), by_heads(k)}, "adj_y=true");
      y = Op("RealDiv", {y, Number("3.0")});
    }
    if (Draw(2) == 0) y = Op("AddV2", {Input({batch, 1, 1, keys}, 1), y});
    if (Draw(4) == 0) y = Op("Sub", {y, Input({heads, queries, 1})});
    y = Op("Softmax", {y});
    if (Draw(3) == 0) y = Op("SelectV2", {Mask({keys}), y, Number("0.0")});
    y = Op("Identity", {y});
    std::vector<Name> fetches = {
        form == 2 ? by_heads(Op("BatchMatMulV2", {y, by_heads(v)}))
                  : Einsum("acbe,aecd->abcd", y, v)};
    if (form != 2 && Draw(2) == 0) fetches.push_back(Op("Neg", {y}));
    OpCounts ops = Compare(fetches);
    EXPECT_EQ(ops["_Attention"], 1) << round;
    EXPECT_EQ(ops["Softmax"] + ops["Transpose"] + ops["Einsum"], 0) << round;
  }
}

TEST_F(ProductIdioms, AMaskMayWidenAnAttention) {
  for (const bool after_softmax : {false, true}) {
    Name y = Op("BatchMatMulV2", {Input({1, 1, 4}), Input({1, 4, 1})});
    if (after_softmax) y = Op("Softmax", {y});
    y = Op("Mul", {y, Input({2, 3, 5})});
    if (!after_softmax) y = Op("Softmax", {y});
    EXPECT_EQ(
        Compare({Op("BatchMatMulV2", {y, Input({2, 5, 6})})})["_Attention"], 1);
  }
}

TEST_F(ProductIdioms, ValuesThatComeOfTheWeightsAreNotFused) {
  const Name weights = Op(
      "Softmax", {Einsum("btd,bsd->bts", Input({2, 3, 4}), Input({2, 3, 4}))});
  const Name y = Einsum("bts,bsd->btd", weights, Op("Neg", {weights}));
  EXPECT_EQ(Compare({y})["_Attention"], 0);
}

TEST_F(ProductIdioms, AnEinsumInPlaceEqualsOneOfDoubles) {
  for (int round = 0; round < 60; ++round) {
    std::map<char, int64_t> sizes;
    const auto shuffled = [&](std::string labels) {
      std::ranges::shuffle(labels, random_);
      return labels;
    };
    const auto input = [&](const std::string& labels) {
      Shape shape;
      for (const char label : labels)
        shape.push_back(sizes.try_emplace(label, 1 + Draw(4)).first->second);
      return Input(shape);
    };
    const std::string rows = Draw(2) == 0 ? "t" : "tu";
    const std::string a = shuffled("bnd" + rows), b = shuffled("bnds");
    const std::string equation = a + "," + b + "->" + shuffled("bns" + rows);
    const Name x = input(a), y = input(b);
    const auto wide = [&](const Name& z) {
      return Op("Cast", {z}, "DstT=float64");
    };
    const Name exact =
        Op("Cast", {Einsum(equation, wide(x), wide(y))}, "DstT=float32");
    const Name error = Op("Sub", {Einsum(equation, x, y), exact});
    std::vector<Tensor> results;
    ASSERT_OK(Session::Create(GraphBytes(std::exchange(text_, "")))
                  .value()
                  ->Run(std::exchange(feeds_, {}), {error}, {}, &results));
    for (const float value : results[0].flat<float>())
      ASSERT_NEAR(value, 0, 1e-5) << equation;
  }
}

TEST_F(ProductIdioms, ALoopMultipliesManyIterationsRowsAtOnce) {
  const std::string args = R"(
      i = Placeholder() dtype=int32; n = Placeholder() dtype=int32
      list = Placeholder() dtype=variant; w = Placeholder() dtype=float32
      u = Placeholder() dtype=float32; h = Placeholder() dtype=float32
      sum = Placeholder() dtype=float32;)";
  for (int round = 0; round < 24; ++round) {
    const int64_t steps = round < 2 ? round : 2 + Draw(40);
    const int64_t rows = std::array{0, 1, 7, 50, 300}[round % 5];
    const int64_t depth = 1 + Draw(20), width = 1 + Draw(40);
    // The items may be read out of order, the weights may change, and the sum
    // may be needed on the way.
    const bool changes = round % 4 == 3, reads_sum = round % 6 == 5;
    const std::string body = absl::StrCat(
        args, "one = Const() value=1i; any = Const() value=-1i;",
        "stride = Const() value=", round % 3 == 2 ? 3 : 1, "i;", R"(
        far = Mul(i, stride); index = FloorMod(far, n); next = AddV2(i, one)
        x = TensorListGetItem(list, index, any) element_dtype=float32
        xw = MatMul(x, w); hu = MatMul(h, u); z = AddV2(xw, hu)
        small = Const() value=0.1; less = Mul(z, small); state = Tanh(less)
        term = MatMul(x, state) transpose_a=true; more = AddN(sum, term)
        turned_w = Neg(w); turned_u = Neg(u); bent = Tanh(sum))");
    const Name list =
        Op("TensorListFromTensor", {Input({steps, rows, depth}), Int(-1)});
    const Name loop =
        Op("IdentityN", {Int(0), Int(steps), list, Input({depth, width}),
                         Input({width, width}), Input({rows, width}),
                         Input({depth, width})});
    const Name next_w = reads_sum ? "bent" : changes ? "turned_w" : "w";
    OpCounts ops =
        Compare({loop + ":5", loop + ":6"}, [&](pb::GraphDef& graph) {
          MakeLoop(graph, loop, {args + "go = Less(i, n)", {"go"}},
                   {body,
                    {"next", "n", "list", next_w, changes ? "turned_u" : "u",
                     "state", "more"}});
        });
    EXPECT_EQ(ops["_MultiplyAhead"], next_w == "w" ? steps : 0) << round;
    EXPECT_EQ(ops["_AddProductLater"], reads_sum ? 0 : steps) << round;
  }
}

}  // namespace
}  // namespace troupe
