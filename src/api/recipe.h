// A recipe is a config file that names its data, and its results are the records that carry its name.
#pragma once

#include "store/run_folder.h"

namespace flashcaps::api {

struct Recipe {
  std::string name;
  io::Path file;
  Json given;           // As in the file.
  config::Options run;  // As Asked::of_run().
  store::Notes notes;
};

// Throws unless `train --config` would take it. It opens the recipe's weights, which decide what settings there are.
void check_settings(const Recipe& recipe);

// Whatever the order of their keys.
bool same_settings(const Json& one, const Json& other);

// Each word is a file, or a shipped name, which may have wildcards. A recipe that two words name comes once.
std::vector<Recipe> find_recipes(const std::vector<std::string>& words);

// The recipe's records in a folder of results. Throws if one is damaged, or was made from other settings.
std::vector<Json> records_of(const Recipe& recipe, const io::Path& results);

}  // namespace flashcaps::api
