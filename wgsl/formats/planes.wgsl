{# Element `index` of a matrix's plane, read as 16, 4, 2 or 1 bytes. #}
{% macro start(m, plane, size) %}{{ dict(m.planes)[plane] // size }}u{% endmacro %}
{% macro quad(m, plane, index) %}{{ m.name }}[{{ start(m, plane, 16) }} + {{ index }}]{% endmacro %}
{% macro word(m, plane, index) %}{{ m.name }}_word({{ start(m, plane, 4) }} + {{ index }}){% endmacro %}
{% macro half(m, plane, index) %}{{ m.name }}_half({{ start(m, plane, 2) }} + {{ index }}){% endmacro %}
{% macro byte(m, plane, index) %}{{ m.name }}_byte({{ start(m, plane, 1) }} + {{ index }}){% endmacro %}
