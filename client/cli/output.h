// The forms in which commands print their results.
#ifndef TROUPE_CLIENT_CLI_OUTPUT_H_
#define TROUPE_CLIENT_CLI_OUTPUT_H_

#include <json/value.h>

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

// One object on standard output.
void PrintJson(const Json::Value& value);

// Rows as aligned columns on standard output.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// "1 plan", "2 plans".
std::string CountText(int64_t number, const std::string& noun);

Json::Value ToJson(const std::vector<std::string>& texts);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_OUTPUT_H_
