mod keys;
mod namespaces;
mod tokens;
