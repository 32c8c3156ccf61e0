#pragma once

#include "data/reader/table.h"
#include "data/reading.h"

namespace flashcaps::data {

// As a labels_key: a column of zeros and ones for each class.
inline constexpr const char* kOneHot = "one-hot";

// Guesses what each column of a table is for, by its name and by what it holds.
class Columns {
 public:
  Columns(const Table& table, const ReadOptions& options);

  bool lists_images() const { return path_ || !pixels_.empty(); }
  // Whether it gives bare names such as "17", which could as well be a list of something else than images.
  bool has_bare_names() const { return has_bare_names_; }
  // The values of labels_key that could give the labels, and whether the table leaves no doubt of the only one.
  const std::vector<std::string>& label_keys() const { return label_keys_; }
  bool has_certain_labels() const { return has_certain_labels_; }
  // Columns of zeros and ones whose names, such as "fold", say that they are no class.
  std::vector<std::string> other_flags() const;

  // It has no labels if the table has none of this key.
  Reading::Part part(const std::string& labels_key) const;

 private:
  // What a column holds, as mark_in() gives it.
  struct Profile {
    size_t column;
    std::map<std::string, size_t> counts;

    size_t count_if(const std::function<bool(const std::string&)>& test) const;
  };

  void find_images(const ReadOptions& options);
  void find_splits(const ReadOptions& options);
  void find_labels(const ReadOptions& options);
  void find_numbers(const ReadOptions& options);
  const std::string& name_of(const Profile& profile) const { return table_.columns()[profile.column]; }
  bool is_flag(const Profile& profile) const;
  bool mark_one_class_a_row(const std::vector<std::string>& flags) const;
  std::vector<std::string> class_flags() const;

  const Table& table_;
  std::optional<size_t> path_, label_, group_;
  std::vector<size_t> pixels_;
  bool has_bare_names_ = false;
  size_t rows_ = 0;
  bool is_cut_short_ = false;   // By a quote that is never closed.
  std::vector<Profile> spare_;  // Those that give neither images, splits nor groups.
  std::vector<Reading::SplitMark> split_marks_;
  std::vector<std::string> label_keys_;
  std::vector<std::string> numbers_;
  bool has_certain_labels_ = false;
};

// "train_test_split.txt", "list_eval_partition.csv"
bool is_named_for_splits(const std::string& file);

}  // namespace flashcaps::data
