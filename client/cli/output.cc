#include "client/cli/output.h"

#include <json/writer.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace troupe {

void PrintJson(const Json::Value& value) {
  Json::StreamWriterBuilder writer;
  writer["indentation"] = "";
  std::cout << Json::writeString(writer, value) << std::endl;
}

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      std::cout << row[i]
                << (i + 1 < row.size()
                        ? std::string(widths[i] - row[i].size() + 2, ' ')
                        : "");
    }
    std::cout << "\n";
  }
}

std::string CountText(int64_t number, const std::string& noun) {
  return absl::StrCat(number, " ", noun, number == 1 ? "" : "s");
}

Json::Value ToJson(const std::vector<std::string>& texts) {
  Json::Value json = Json::arrayValue;
  for (const std::string& text : texts) json.append(text);
  return json;
}

}  // namespace troupe
