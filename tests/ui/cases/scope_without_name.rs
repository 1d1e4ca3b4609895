use gpu_timed::scope;

fn main() {
    let _timed = scope!(bytes = 4);
}
