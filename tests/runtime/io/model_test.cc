#include "runtime/io/model/model.h"

#include "runtime/io/model/model_folder.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;
using ModelFileTest = FileTest;

TEST_F(ModelFileTest, ReadsASavedModelByItsFolderOrItsFile) {
  for (const char* name : {"model", "model/saved_model.pb"}) {
    ASSERT_OK_AND_ASSIGN(const Model model, ReadModel(Fixture(name)));
    EXPECT_EQ(model.folder, std::filesystem::canonical(Fixture("model")));
    EXPECT_EQ(model.variables_prefix, model.folder + "/variables/variables");
    EXPECT_EQ(model.filename_tensor, "saver_filename:0");
    EXPECT_EQ(model.init_op, "NoOp");
    ASSERT_EQ(model.assets.size(), 1);
    EXPECT_EQ(Contents(model.assets[0].path), "a\nb\n");
    ASSERT_EQ(model.signatures.size(), 1);
    const Signature& signature = model.signatures.at("serving_default");
    EXPECT_EQ(signature.inputs.at(0).shape, PartialShape({-1, 3}));
    EXPECT_EQ(signature.outputs.at(0).key, "text");
    EXPECT_EQ(signature.outputs.at(1).dtype, DType::kFloat);
  }
}

TEST_F(ModelFileTest, ReadsAnOldModelInText) {
  Put("saved_model.pbtxt", R"(
      meta_graphs { meta_info_def { tags: "train" tags: "gpu" } }
      meta_graphs {
        meta_info_def { tags: "serve" stripped_op_list { op { name: "Add" } } }
        collection_def { key: "legacy_init_op" value { node_list { value: "init" } } }
        collection_def { key: "variables" value { bytes_list { value: "\001" } } }
        collection_def { key: "saved_model_assets" value { any_list { value {
          [type.googleapis.com/tensorflow.AssetFileDef] {
            tensor_info { name: "file:0" } filename: "words.txt" } } } } }
        signature_def { key: "sparse" value { inputs { key: "x" value {
          coo_sparse { values_tensor_name: "v:0" indices_tensor_name: "i:0" dense_shape_tensor_name: "d:0" }
          dtype: DT_FLOAT } } } }
      })");
  ASSERT_OK_AND_ASSIGN(const Model model, ReadModel(folder_));
  EXPECT_EQ(model.init_op, "init");
  EXPECT_EQ(model.variables_prefix, "");
  EXPECT_EQ(model.assets.at(0).path, model.folder + "/assets/words.txt");
  EXPECT_EQ(model.signatures.at("sparse").inputs.at(1).key, "x.indices");
  EXPECT_EQ(model.signatures.at("sparse").inputs.at(2).tensor, "v:0");
  EXPECT_OK(ReadModel(folder_, {"gpu", "train"}));
  EXPECT_TRUE(FailsWith(ReadModel(folder_, {"gpu"}), kNotFound,
                        "{train, gpu}, {serve}"));
}

TEST_F(ModelFileTest, ReadsAGraphDefUnderAnyName) {
  for (const char* name : {"graph.pbtxt", "saved_model.pb"}) {
    ASSERT_OK_AND_ASSIGN(const Model model,
                         ReadModel(Put(name, "node { name: 'a' op: 'NoOp' }")));
    EXPECT_EQ(model.meta_graph.graph_def().node_size(), 1);
    EXPECT_EQ(model.folder, "");
  }
}

TEST_F(ModelFileTest, CommonSlipsGetTheRemedy) {
  for (const std::string& path :
       {Put("a.keras", "PK\3\4"), Put("weights", "\x89HDF"),
        Fixture("checkpoints"), Fixture("checkpoints/first"),
        Fixture("checkpoints/first.index")}) {
    EXPECT_TRUE(FailsWith(ReadModel(path), kInvalidArgument, ".export("));
  }
  EXPECT_TRUE(FailsWith(ReadModel(Fixture("")), kNotFound, "did you mean"));
  EXPECT_TRUE(FailsWith(ReadModel(Path("none")), kNotFound, "none"));
  Put("saved_model.pbtxt",
      "meta_graphs { asset_file_def { filename: '../../a' } }");
  EXPECT_TRUE(FailsWith(ReadModel(folder_), kInvalidArgument, "assets folder"));
}

TEST_F(ModelFileTest, CopiesAllButTheVariables) {
  ASSERT_OK(CompleteSavedModel(folder_, Fixture("model")));
  EXPECT_EQ(
      *FilesOfSavedModel(folder_),
      std::vector<std::string>({"assets/vocabulary.txt", "saved_model.pb"}));
  EXPECT_EQ(Contents(Path("saved_model.pb")),
            Contents(Fixture("model/saved_model.pb")));
  EXPECT_EQ(Contents(Path("assets/vocabulary.txt")), "a\nb\n");
}

TEST_F(ModelFileTest, ANewGraphKeepsTheAssets) {
  ASSERT_OK(
      CompleteSavedModel(folder_, Fixture("model"), MessagePieces("new")));
  EXPECT_EQ(
      *FilesOfSavedModel(folder_),
      std::vector<std::string>({"assets/vocabulary.txt", "saved_model.pb"}));
  EXPECT_EQ(Contents(Path("saved_model.pb")), "new");
}

}  // namespace
}  // namespace troupe
