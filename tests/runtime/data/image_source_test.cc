#include <gmock/gmock.h>

#include "runtime/io/image/image.h"
#include "tests/runtime/data/test_data.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;
using testing::ElementsAre;

class ImageSourceTest : public FileTest {
 protected:
  ImageSourceTest() {
    for (const char* folder : {"ant/z/deep", "ant/z-2", "bee", "cow", ".git"})
      std::filesystem::create_directories(Path(folder));
    uint8_t grey = 0;
    for (const char* name : {"ant/b.png", "ant/z/a.JPG", "ant/z-2/a.Png",
                             "ant/z/deep/a.png", "cow/a.png", ".git/a.png"})
      Put(name, GreyPicture(grey += 10));
    Put("cow/b.heic", "");
  }

  static std::string GreyPicture(uint8_t grey) {
    return *EncodePng(*Tensor::FromValues({2, 2, 1}, std::vector(4, grey)), -1,
                      1 << 20);
  }

  absl::StatusOr<Tensor> Read(DType dtype, Shape row,
                              std::vector<std::string> columns = {}) {
    row.insert(row.begin(), PartialShape::kUnknownDim);
    return bench_.ReadAll({.name = "x",
                           .dtype = dtype,
                           .shape = PartialShape(row),
                           .columns = std::move(columns),
                           .images = folder_});
  }

  DataBench bench_;
};

TEST_F(ImageSourceTest, AnInputsTypeAndShapeSayWhatItTakes) {
  EXPECT_THAT(Values<std::string>(*Read(DType::kString, {}, {"path"})),
              ElementsAre("ant/b.png", "ant/z/a.JPG", "ant/z-2/a.Png",
                          "ant/z/deep/a.png", "cow/a.png"));
  EXPECT_EQ(Values<std::string>(*Read(DType::kString, {1}))[4],
            GreyPicture(50));
  EXPECT_EQ(Values<std::string>(*Read(DType::kString, {}, {"class"}))[4],
            "cow");
  EXPECT_THAT(Values<uint8_t>(*Read(DType::kUint8, {1, 1})),
              ElementsAre(10, 20, 30, 40, 50));
  EXPECT_THAT(Values<float>(Read(DType::kFloat, {5, 4, 3})->Rows(1, 2)),
              testing::AllOf(testing::SizeIs(60), testing::Each(20)));
  EXPECT_THAT(Values<int64_t>(*Read(DType::kInt64, {})),
              ElementsAre(0, 0, 0, 0, 2));
  EXPECT_THAT(Values<float>(Read(DType::kFloat, {3})->Rows(3, 5)),
              ElementsAre(1, 0, 0, 0, 0, 1));
  EXPECT_THAT(
      bench_.Describe({.dtype = DType::kString, .images = folder_})->warnings,
      ElementsAre(testing::HasSubstr("cow/b.heic: only JPEG")));
}

TEST_F(ImageSourceTest, RefusesAnInputThatItCannotFill) {
  EXPECT_TRUE(FailsWith(Read(DType::kFloat, {2}), kInvalidArgument,
                        "nor one of the 3 classes"));
  EXPECT_TRUE(FailsWith(Read(DType::kFloat, {-1, -1, 3}), kInvalidArgument,
                        "a fixed height and width"));
  EXPECT_TRUE(FailsWith(Read(DType::kFloat, {1}), kInvalidArgument,
                        "add column: \"class\""));
  EXPECT_OK(Read(DType::kFloat, {1}, {"class"}));
}

TEST_F(ImageSourceTest, PicturesWithoutAClassServeOtherInputs) {
  Put("loose.png", GreyPicture(7));
  EXPECT_EQ(Values<uint8_t>(*Read(DType::kUint8, {1, 1}))[0], 7);
  EXPECT_TRUE(FailsWith(Read(DType::kInt32, {}), kInvalidArgument,
                        "loose.png has none"));
}

TEST_F(ImageSourceTest, NamesABrokenFileAlsoWhenTheModelWouldDecodeIt) {
  for (const DType dtype : {DType::kString, DType::kUint8}) {
    Put("cow/a.png", GreyPicture(1));
    ASSERT_OK_AND_ASSIGN(
        const InputData data,
        bench_.Describe({.dtype = dtype,
                         .shape = PartialShape(dtype == DType::kString
                                                   ? Shape({-1})
                                                   : Shape({-1, 2, 2, 1})),
                         .images = folder_}));
    Put("cow/a.png", GreyPicture(1).substr(0, 45));
    ASSERT_OK_AND_ASSIGN(const auto reader,
                         bench_.Open(DataBench::InOrder(data, 1)));
    EXPECT_OK(reader->Read(3, 0, 1, 0, {}));
    EXPECT_TRUE(FailsWith(reader->Read(4, 0, 1, 0, {}), kInvalidArgument,
                          "/cow/a.png: "));
  }
}

}  // namespace
}  // namespace troupe
