{# Runs its body on each of a thread's quads of a row, as `quad` and `values`. Places past the row's end hold LOWEST.
   One workgroup cannot hide the wait for memory behind other work, so on a GPU several reads start together. #}
{% macro each_quad(buffer, batch) %}
  for (var first = thread; first < QUADS; first += {{ batch }}u * THREADS) {
    {% for i in range(batch) %}
    let read{{ i }} = {{ buffer }}[row * QUADS + min(first + {{ i }}u * THREADS, QUADS - 1u)];
    {% endfor %}
    {% for i in range(batch) %}
    {
      let quad = first + {{ i }}u * THREADS;
      let values = select(vec4f(LOWEST), read{{ i }}, ids_of(quad) < vec4u(VOCAB));
{{ caller() }}
    }
    {% endfor %}
  }
{% endmacro %}
