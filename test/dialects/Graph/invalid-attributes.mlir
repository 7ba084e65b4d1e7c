// RUN: pkb-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{'pkb.world_size' must be at least 1, but is 0}}
module attributes {pkb.world_size = 0 : i32} {}

// -----

// expected-error @below {{'pkb.world_size' must be at most 1024, but is 1025}}
module attributes {pkb.world_size = 1025} {}

// -----

// expected-error @below {{'pkb.world_size' must be an i32 or i64, but is "4"}}
module attributes {pkb.world_size = "4"} {}

// -----

// expected-error @below {{'pkb.ir_version' is 2, but this pkb reads versions up to 1}}
module attributes {pkb.ir_version = 2 : i32} {}

// -----

// expected-error @below {{'pkb.worldsize' is unknown}}
module attributes {pkb.worldsize = 4 : i32} {}

// -----

// expected-error @below {{'pkb.world_size' belongs on the module, but is on 'func.func'}}
func.func private @f() attributes {pkb.world_size = 4 : i32}

// -----

// expected-error @below {{argument 0 has the unknown attribute 'pkb.label'}}
func.func private @f(f32 {pkb.label = "x"})

// -----

// expected-error @below {{result 0 must be named by a non-empty UTF-8 string}}
func.func private @f() -> (f32 {pkb.name = ""})

// -----

// expected-error @below {{argument 0 must be named by a non-empty UTF-8 string}}
func.func private @f(f32 {pkb.name = "\FF"})

// -----

// expected-error @below {{argument 0 and argument 1 are both named "x"}}
func.func private @f(f32 {pkb.name = "x"}, f32 {pkb.name = "x"})

// -----

// expected-error @below {{result 0 and result 1 are both named "result0"}}
func.func private @f() -> (f32, f32 {pkb.name = "result0"})

// -----

// expected-error @below {{'pkb.ranks' belongs on a function}}
module attributes {pkb.ranks = [0]} {}

// -----

// expected-error @below {{'pkb.ranks' must be a list of at least one rank}}
func.func private @f() attributes {pkb.ranks = []}

// -----

// expected-error @below {{'pkb.ranks' must hold ranks from 0 to 0, but holds 1}}
func.func private @f(f32 {pkb.ranks = array<i32: 1>})

// -----

// expected-error @below {{'pkb.ranks' holds rank 0 twice}}
func.func private @f() attributes {pkb.ranks = [0, 0]}

// -----

// expected-error @below {{argument 0 must have 'pkb.replicated' without a value}}
func.func private @f(f32 {pkb.replicated = false})

// -----

// expected-error @below {{result 0 has the unknown attribute 'pkb.replicated'}}
func.func private @f() -> (f32 {pkb.replicated})
