// Finds the source of a cubin in the kernel cache, which holds two kinds of entry:
//
//     NAME.kernel            16 checksum bytes, two lines, the cubin's size in 8, cubin, source
//     NAME.cubin, NAME.cu    for kernels written by hand
#include <dirent.h>

#include <set>

#include "driver.h"

struct CacheEntry {
  std::string cubin, source;
};

// Each file is read once, so a look-up costs one listing of the folder.
static IMMORTAL(indexed_paths, std::set<std::string>);
static IMMORTAL(paths_by_cubin, std::map<size_t, std::string>);

std::string read_file(const std::string& path) {
  std::string contents;
  if (FILE* file = fopen(path.c_str(), "rbe")) {
    char chunk[1 << 14];
    while (size_t size = fread(chunk, 1, sizeof chunk, file)) contents.append(chunk, size);
    fclose(file);
  }
  return contents;
}

static std::string cache_folder() {
  std::string parent = setting("XDG_CACHE_HOME", "~/.cache");
  std::string folder = setting("AAKAAR_CACHE_DIR", (parent + "/aakaar").c_str());
  return folder[0] == '~' ? setting("HOME", "") + folder.substr(1) : folder;
}

// Empty for any other file, such as code for the CPU.
static CacheEntry read_entry(const std::string& path) {
  constexpr size_t CHECKSUM_BYTES = 16, CUBIN_AT = 8;
  size_t dot = path.rfind('.'), size;
  std::string suffix = path.substr(dot + 1);
  if (suffix == "cubin") return {read_file(path), read_file(path.substr(0, dot) + ".cu")};
  std::string contents = suffix == "kernel" ? read_file(path) : "";
  contents.erase(0, CHECKSUM_BYTES);
  for (int line = 0; line < 2; ++line) contents.erase(0, contents.find('\n') + 1);
  if (contents.size() < CUBIN_AT) return {};
  memcpy(&size, contents.data(), sizeof size);
  if (size > contents.size() - CUBIN_AT) return {};
  return {contents.substr(CUBIN_AT, size), contents.substr(CUBIN_AT + size)};
}

static void index_new_files(const std::string& folder) {
  DIR* listing = opendir(folder.c_str());
  if (!listing) return;
  while (dirent* file = readdir(listing)) {
    // A name with two dots is a draft that some process is still writing.
    if (strchr(file->d_name, '.') != strrchr(file->d_name, '.')) continue;
    std::string path = folder + "/" + file->d_name;
    if (!indexed_paths.insert(path).second) continue;
    CacheEntry entry = read_entry(path);
    if (entry.cubin.size() < 64 || entry.source.empty()) continue;
    std::string_view cubin = cubin_at(entry.cubin.data());
    if (!cubin.empty() && cubin.size() <= entry.cubin.size())
      paths_by_cubin[std::hash<std::string_view>()(cubin)] = path;
  }
  closedir(listing);
}

static bool look_up(std::string_view cubin, std::string* source) {
  auto found = paths_by_cubin.find(std::hash<std::string_view>()(cubin));
  if (found == paths_by_cubin.end()) return false;
  CacheEntry entry = read_entry(found->second);
  *source = entry.source;
  return entry.cubin.compare(0, cubin.size(), cubin) == 0;
}

Result find_source(std::string_view cubin, std::string* source) {
  if (look_up(cubin, source)) return SUCCESS;
  std::string folder = cache_folder();
  index_new_files(folder);
  if (look_up(cubin, source)) return SUCCESS;
  indexed_paths.clear();  // an entry may have been replaced under its old name
  index_new_files(folder);
  if (look_up(cubin, source)) return SUCCESS;
  return complain(FILE_NOT_FOUND, "no entry of %s holds this cubin's source", folder.c_str());
}
